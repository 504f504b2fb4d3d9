@group(0) @binding(0) var<storage, read_write> y: array<f32>;
@group(0) @binding(1) var<storage, read> x: array<f32>;
@group(0) @binding(2) var<uniform> turns: i32;
@group(0) @binding(3) var<uniform> zero: f32;

@compute @workgroup_size(256)
fn chain(@builtin(global_invocation_id) id: vec3u) {
    var value = id.x ^ (1000u + u32(SALT));
    for (var left = turns * PERCENT / 100; left > 0; left--) { value = value * value + id.x; }
    y[id.x] = x[id.x] + zero * f32(value);
}
