// Recursion needs stack calls, so the callee gets a dump of its own.
int ackermann(int m, int n) { return m == 0 ? n + 1 : ackermann(m - 1, n == 0 ? 1 : ackermann(m, n - 1)); }
kernel void recursion(global int *x) { x[get_global_id(0)] = ackermann(x[0], get_global_id(0)); }
