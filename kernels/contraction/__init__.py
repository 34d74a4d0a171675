"""`einsum` and `tensordot`.

Each axis gets a *label*, a number below 64, so that a set of labels is one word. A *term* is an operand or a partial
result, with a stride for each of its labels. `order.py` says which two terms meet next, `product.py` turns each such
pair into one matrix product over the terms as they lie, and `driver.py` runs them all.
"""
