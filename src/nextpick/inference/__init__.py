"""From a request to lists, reasons and related items."""
