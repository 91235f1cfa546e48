"""What acts while nobody watches: notifications and schedules."""
