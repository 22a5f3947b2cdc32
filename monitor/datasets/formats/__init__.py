"""One reader for each format. `monitor.datasets.rows` picks among them."""
