"""The widget, and what its front end asks of the kernel."""
