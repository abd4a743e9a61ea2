"""Run the screen and the localizer on the frames of a file."""
