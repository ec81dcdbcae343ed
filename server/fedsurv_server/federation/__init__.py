"""Who may connect: the certificate authority of a consortium."""
