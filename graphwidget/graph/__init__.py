"""The immutable, columnar graph. It knows no format, framework or widget."""
