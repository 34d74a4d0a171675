"""Matrix products.

A call passes through `shapes` (checks), `planning` (decisions) and `driver` (loops), which runs the microkernels in
`forms`.
"""
