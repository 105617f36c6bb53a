"""Collecting a problem set, and the logs of synthdnn and benchdnn."""
