"""Each library's ways of running a convolution layer, with its weights packed beforehand."""
