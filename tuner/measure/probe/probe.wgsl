@group(0) @binding(0) var<storage, read_write> y: array<vec4f>;
@group(0) @binding(1) var<storage, read> x: array<vec4f>;
@group(0) @binding(2) var<uniform> n: u32;
@group(0) @binding(3) var<uniform> rows: u32;
@group(0) @binding(4) var<uniform> turns: u32;
@group(0) @binding(5) var<uniform> one: f32;
@group(0) @binding(6) var<uniform> zero: f32;

@compute @workgroup_size(256)
fn probe(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) me: u32) {
    let at = group.x * 512u + me;
    var low = vec4f();
    var high = vec4f();
    for (var row = 0u; row < rows; row++) {
        low += x[row * (n / 4u) + at];
        high += x[row * (n / 4u) + at + 256u];
    }
    let factor = vec4f(one);
    let term = vec4f(zero);
    for (var turn = 0u; turn < turns; turn += 4u) {
        low = fma(fma(fma(fma(low, factor, term), factor, term), factor, term), factor, term);
        high = fma(fma(fma(fma(high, factor, term), factor, term), factor, term), factor, term);
    }
    y[at] = low;
    y[at + 256u] = high;
}
