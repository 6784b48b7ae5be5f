"""Speed of keenwatch, compared with other libraries and across input sizes."""
