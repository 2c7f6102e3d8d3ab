//! A strict simulated device.
