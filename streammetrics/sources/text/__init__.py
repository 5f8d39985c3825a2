"""CSV, its relatives and JSON. Kernels find the wanted cells, and libraries convert them."""
