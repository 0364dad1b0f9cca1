"""The claims register: catalog rules, judged by archived calls alone."""
