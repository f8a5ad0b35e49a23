"""The programs that run on Celery: the worker, the scheduler and Flower."""
