"""Set-ups for products with `fast=True`. The peers do as they do in the other families."""
