// Systolic multiplies of 8-, 4- and 2-bit integers. The first type in each name is A's, the second B's.
#if SG == 8
typedef int8 a8_t;
typedef int2 a2_t;
#else
typedef short8 a8_t;
typedef short2 a2_t;
#endif
#define MAD(result, name, a, b) result __attribute__((overloadable)) intel_sub_group_##name(a, b, result)
MAD(int8, i8_i8_matrix_mad_k32, a8_t, int8);
MAD(int2, i8_u8_matrix_mad_k32, a2_t, uint8);
MAD(int8, i4_i4_matrix_mad_k64, a8_t, int8);
MAD(int8, i8_i2_matrix_mad_k32, a8_t, int2);
__attribute__((intel_reqd_sub_group_size(SG)))
kernel void dpas_integer(global const a8_t *a, global const int8 *b, global int8 *c) {
  int i = get_sub_group_local_id();
  int8 sum = intel_sub_group_i8_i8_matrix_mad_k32(a[i], b[i], c[i]);
  sum = intel_sub_group_i4_i4_matrix_mad_k64(a[i], b[i], sum);
  sum = intel_sub_group_i8_i2_matrix_mad_k32(a[i], b[i].s01, sum);
  sum.s01 = intel_sub_group_i8_u8_matrix_mad_k32(a[i].s01, as_uint8(b[i]), sum.s01);
  c[i] = sum;
}
