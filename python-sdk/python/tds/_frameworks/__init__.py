"""What the integrations have in common. Celery's and Dramatiq's workers are plain workers of tds."""
