"""The review page: a local web server for checking and correcting masks before they are exported."""
