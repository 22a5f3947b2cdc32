"""This package has one reader for each format. `monitor.files.rows` picks among them."""
