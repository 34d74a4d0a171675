"""`tune` and `warmup`: work done once, so that later processes run faster and start sooner."""
