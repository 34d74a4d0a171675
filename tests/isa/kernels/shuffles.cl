// Indirect register access, block messages and bit tricks.
kernel void shuffles(global uint *x, global float *y, local uint *scratch) {
  uint lane = get_sub_group_local_id(), v = intel_sub_group_block_read(x);
  v = intel_sub_group_shuffle(v, rotate(v, lane) & 7) + popcount(v) + clz(v) + mul_hi(v, lane);
  scratch[lane] = sub_group_any(v > 9) ? add_sat(v, lane) : ~v;
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  intel_sub_group_block_write(x, sub_group_reduce_max(scratch[v & 7]));
  y[lane] = clamp(native_sin(y[v]) - fabs(native_rsqrt(y[lane])) + floor(native_exp2(y[1])), 0.0f, 1.0f);
}
