"""One subpackage per family of formats. Each declares its `FORMATS`; see `registry`."""
