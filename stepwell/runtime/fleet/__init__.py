"""What all processes of a deployment share: its workers, queues and notifications."""
