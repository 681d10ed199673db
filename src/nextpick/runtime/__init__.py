"""The machine that nextpick runs on: threads, memory, files, progress and plug-ins."""
