"""One recorder per framework: execution in, steps out."""
