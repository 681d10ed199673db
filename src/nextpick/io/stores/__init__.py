"""S3, Google Cloud Storage and Azure Blob Storage. Objects are read and written as local copies."""
