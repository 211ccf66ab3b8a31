"""What a tensor occupies on a device: `DeviceShape`, and one rule file per device family."""
