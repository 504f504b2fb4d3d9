"""Winners in the forms that programs and other tools read."""
