"""`conv2d` and `pack_filters`.

A convolution is a product whose rows are the result's pixels, and whose depth runs over the filter's rows, its columns
and the channels. A *tap* is one row and column of the filter. The image is read where it lies.
"""
