# Prints the median seconds of the fit alone, and then the coefficients.
library(survival)
given <- commandArgs(trailingOnly = TRUE)
d <- read.csv(given[1], stringsAsFactors = TRUE)
terms <- c(setdiff(names(d), c("time", "status", "site")), "strata(site)")
formula <- reformulate(terms, "Surv(time, status)")
seconds <- numeric()
for (run in seq_len(as.integer(given[2]))) seconds[run] <- system.time(fit <- coxph(formula, d))[["elapsed"]]
cat(sprintf("%.12g", c(median(seconds), coef(fit))))
