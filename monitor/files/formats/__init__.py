"""One reader for each format. `monitor.files.rows` picks among them."""
