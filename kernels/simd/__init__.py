"""Vector operations named by meaning, which emit LLVM IR. Each has an exact portable form."""
