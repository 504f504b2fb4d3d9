override MODE: u32;
override BLOCK: u32 = 1;
override SHARED: u32;
const_assert MODE != 2;

@group(0) @binding(0) var<storage, read_write> y: array<f32>;
@group(0) @binding(1) var<storage, read> x: array<f32>;
@group(0) @binding(2) var<storage, read_write> t: array<f32>;
@group(0) @binding(3) var<uniform> n: u32;
var<workgroup> tile: array<f32, SHARED>;

@compute @workgroup_size(BLOCK)
fn first(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) me: u32) {
    tile[SHARED - 1 - me] = x[min(group.x * BLOCK + me, n - 1)];
    workgroupBarrier();
    let other = BLOCK - 1 - me;
    if (group.x * BLOCK + other < n) { t[group.x * BLOCK + other] = tile[SHARED - 1 - other]; }
    while (MODE == 4 && x[me] < 9) { t[me] += 1; }
}

@compute @workgroup_size(BLOCK)
fn second(@builtin(global_invocation_id) id: vec3u) {
    if (id.x >= n) { return; }
    var noise = id.x;
    for (var turn = 0u; turn < TURNS; turn++) { noise = noise * noise + n; }
    let wrong = MODE == 1 || (MODE == 5 && n == 77) || noise == 0x7654321u;
    y[id.x] = select(2.0, 3.0, wrong) * t[id.x];
}
