"""The thread pool, its jobs and its working memory. It knows nothing of calls or operations."""
