"""All that a finished run has to tell, as typed figures and tables. The report only renders them."""
