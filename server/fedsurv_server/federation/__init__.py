"""Who may connect: the certificate authority and the enrolled sites of a consortium."""
