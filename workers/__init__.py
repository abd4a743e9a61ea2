"""The Celery worker, with one task per stage, and Flower."""
