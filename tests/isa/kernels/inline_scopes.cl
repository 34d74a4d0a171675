// Two pieces of inline assembly that declare the same names with other types.
__attribute__((intel_reqd_sub_group_size(16)))
kernel void inline_scopes(global float8 *f, global int8 *i, global const int8 *b, global const short8 *a) {
    size_t n = get_global_id(0);
    float8 sums = f[n];
    int8 totals = i[n];
    __asm__("{\n"
            ".decl ACC v_type=G type=F num_elts=%%DispatchSimd * 8 alias=<%0,0>\n"
            ".decl B v_type=G type=UD num_elts=128 alias=<%1,0>\n"
            ".decl A v_type=G type=UD num_elts=64 alias=<%2,0>\n"
            "dpas.BF.BF.8.8 (M1, 16) ACC.0 ACC.0 B.0 A (0,0)\n"
            "mul (M1, 16) ACC<1> ACC(2 - 1,0)<1;1,0> -0x40000000:F\n"
            "add (M1, 16) ACC<1> \\\n ACC(0,0)<1;1,0> 1065353216:f }\n"
            : "+rw"(sums) : "rw"(b[n]), "rw"(a[n]));
    __asm__("{ .decl ACC v_type=G type=D num_elts=128 alias=<%0,0>\n"
            ".decl B v_type=G type=UD num_elts=128 alias=<%1,0>\n"
            ".decl A v_type=G type=UD num_elts=64 alias=<%2,0>\n"
            "dpas.s8.s8.8.8 (M1, 16) ACC.0 ACC.(0) B.0 A(0,0)\n"
            "add (M1, 16) ACC(0,0)<1> ACC(0,0)<1;1,0> (%%sizeof ACC + (1 & 2 | 4) + -7 / 2):d\n"
            "}\n"
            : "+rw"(totals) : "rw"(b[n]), "rw"(a[n]));
    f[n] = sums;
    i[n] = totals;
}
