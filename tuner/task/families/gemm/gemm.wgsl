// C = A B for a batch of row-major single-precision matrices. gemm.cu explains the tiles.
override MR: u32;
override NV: u32;
override UNROLL: u32;
override TX: u32;
override TY: u32;
override BK: u32;
override FUSED: bool = true;
override BM: u32 = MR * TY;
override VECTORS: u32 = NV * TX;

@group(0) @binding(0) var<storage, read_write> c: array<f32>;
@group(0) @binding(1) var<storage, read> a: array<f32>;
@group(0) @binding(2) var<storage, read> b: array<f32>;
@group(0) @binding(3) var<storage, read> bias: array<f32>;
@group(0) @binding(4) var<uniform> m: u32;
@group(0) @binding(5) var<uniform> n: u32;
@group(0) @binding(6) var<uniform> k: u32;
@group(0) @binding(8) var<uniform> ta: u32;
@group(0) @binding(9) var<uniform> tb: u32;
@group(0) @binding(10) var<uniform> epilogue: u32;

var<private> which: u32;
var<workgroup> a_tile: array<f32, BK * (BM + 1u)>;
var<workgroup> b_tile: array<vec4f, BK * VECTORS>;

fn a_at(row: u32, p: u32) -> f32 {
    if (row < m && p < k) { return a[which * m * k + select(row * k + p, p * m + row, ta > 0u)]; }
    return 0.0;
}

fn b_at(p: u32, j: u32) -> f32 {
    if (p < k && j < n) { return b[which * k * n + select(p * n + j, j * k + p, tb > 0u)]; }
    return 0.0;
}

fn finished(sum: f32, column: u32) -> f32 {
    if (epilogue == 0u) { return sum; }
    let value = sum + bias[column];
    return select(value, max(value, 0.0), epilogue > 1u);
}

fn store(row: u32, column: u32, sum: f32) {
    if (row < m && column < n) {
        c[(which * m + row) * n + column] = select(sum, finished(sum, column), FUSED);
    }
}

@compute @workgroup_size(256)
fn finish(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
    for (var row = id.y; row < m && id.x < n; row += groups.y) {
        let at = (id.z * m + row) * n + id.x;
        c[at] = finished(c[at], id.x);
    }
}

@compute @workgroup_size(TX, TY)
fn gemm(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_id) thread: vec3u,
        @builtin(local_invocation_index) index: u32) {
    which = group.z;
    let top = group.y * BM;
    let left = group.x * 4u * VECTORS;
    var sum: array<vec4f, MR * NV>;

    for (var depth = 0u; depth < k; depth += BK) {
        for (var at = index; at < BM * BK; at += TX * TY) {
            a_tile[at % BK * (BM + 1u) + at / BK] = a_at(top + at / BK, depth + at % BK);
        }
        for (var at = index; at < BK * VECTORS; at += TX * TY) {
            let p = depth + at / VECTORS;
            let j = left + 4u * (at % VECTORS);
            b_tile[at] = vec4f(b_at(p, j), b_at(p, j + 1u), b_at(p, j + 2u), b_at(p, j + 3u));
        }
        workgroupBarrier();
        // WGSL cannot ask for unrolling, but drivers unroll a short loop of a fixed length.
        for (var first = 0u; first < BK; first += UNROLL) {
            for (var step = 0u; step < UNROLL; step++) {
                let p = first + step;
                for (var v = 0u; v < NV; v++) {
                    let right = b_tile[p * VECTORS + v * TX + thread.x];
                    for (var r = 0u; r < MR; r++) {
                        sum[r * NV + v] += a_tile[p * (BM + 1u) + thread.y * MR + r] * right;
                    }
                }
            }
        }
        workgroupBarrier();
    }

    for (var r = 0u; r < MR; r++) {
        for (var v = 0u; v < NV; v++) {
            let row = top + thread.y * MR + r;
            let column = left + 4u * (v * TX + thread.x);
            let value = sum[r * NV + v];
            store(row, column, value.x);
            store(row, column + 1u, value.y);
            store(row, column + 2u, value.z);
            store(row, column + 3u, value.w);
        }
    }
}
