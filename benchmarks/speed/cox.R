# Usage: Rscript cox.R TABLE WORK RUNS. Prints the median seconds of the work alone, and then its coefficients.
library(survival)
given <- commandArgs(trailingOnly = TRUE)
d <- read.csv(given[1], stringsAsFactors = TRUE, na.strings = "")
terms <- setdiff(names(d), c("time", "status", "site"))
by_site <- function(terms, outcome = "Surv(time, status)") reformulate(c(terms, "strata(site)"), outcome, env = parent.frame())
x <- model.matrix(reformulate(terms), d)[, -1]
work <- list(
  coxph = function() coef(coxph(by_site(terms), d)),
  coxph.fit = function() {
    coef(coxph.fit(x, Surv(d$time, d$status), d$site, NULL, NULL, coxph.control(), NULL, "efron", NULL))
  },
  finegray = function() {
    rows <- finegray(by_site(c(terms, "site", "id"), "Surv(time, factor(status))"), transform(d, id = seq_along(time)))
    coef(coxph(by_site(terms, "Surv(fgstart, fgstop, fgstatus)"), rows, weights = fgwt, cluster = id))
  },
  crr = function() cmprsk::crr(d$time, d$status, x, cengroup = d$site)$coef,
  mice = function() {
    known <- transform(d, hazard = mice::nelsonaalen(d, time, status))
    predictors <- mice::make.predictorMatrix(known)
    predictors[, c("time", "site")] <- 0
    tables <- mice::complete(mice::mice(known, m = 20, predictorMatrix = predictors, printFlag = FALSE), "all")
    mice::pool(lapply(tables, function(own) coxph(by_site(terms), own)))$pooled$estimate
  },
  weights = function() {
    chance <- fitted(glm(reformulate(setdiff(terms, "c0"), "c0"), binomial, d))
    d$w <- 1 / ifelse(d$c0 == "yes", chance, 1 - chance)
    survfit(Surv(time, status) ~ c0, d, weights = w, robust = TRUE)
    coef(coxph(by_site("c0"), d, weights = w, robust = TRUE))
  }
)[[given[2]]]
seconds <- numeric()
for (run in seq_len(as.integer(given[3]))) seconds[run] <- system.time(estimates <- work())[["elapsed"]]
cat(sprintf("%.12g", c(median(seconds), estimates)))
