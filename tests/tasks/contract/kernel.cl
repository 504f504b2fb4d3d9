#if MODE == 2
constant int broken = no_such_name;
#endif

kernel void first(global float *y, global const float *x, global float *t, int n) {
    local float tile[SHARED];
    const int me = get_local_id(0), at = get_global_id(0);
    tile[SHARED - 1 - me] = at < n ? x[at] : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    const int other = BLOCK - 1 - me, there = get_group_id(0) * BLOCK + other;
    if (there < n) t[there] = tile[SHARED - 1 - other];
}

kernel void second(global float *y, global const float *x, global float *t, int n) {
    const int at = get_global_id(0);
    if (at >= n) return;
    uint noise = at;
    for (int turn = 0; turn < TURNS; turn++) noise = noise * noise + n;
    if (MODE == 3) *(volatile global float *)(size_t)(4 * n) = 1;
    while (MODE == 4 && ((volatile global float *)t)[at] < 9) {}
    y[at] = (MODE == 1 || (MODE == 5 && n == 77) || noise == 0x7654321u ? 3 : 2) * t[at];
}
