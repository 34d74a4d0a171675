"""What `softmax`, `layer_norm` and `rms_norm` share: each reduces a row to a few statistics, and then rewrites it.

An operation is a formula over `rows.Rows`. `along`, `across` and `split` give it its loops, `kernel` joins the two,
`select` describes the kernel for a call, and `driver` walks the operands.
"""
