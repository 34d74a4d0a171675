"""Register tiles and the packed layout, beneath both the library's kernels and users' `subgroup`."""
