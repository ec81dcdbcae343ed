# Usage: Rscript approximations.R FOLDER examples|pooled|imputed
library(survival)
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])

if (arguments[2] == "examples") {
  write.csv(transform(veteran, event = status), "veteran.csv", row.names = FALSE)
  first <- subset(pbcseq, day == 0)
  visits <- tmerge(first[c("id", "age")], first, id = id, event = event(futime, status == 2))
  visits <- tmerge(visits, pbcseq, id = id, log_bili = tdc(day, log(bili)), albumin = tdc(day, albumin))
  write.csv(transform(visits, event = as.integer(event)), "pbcseq.csv", row.names = FALSE)
  quit()
}

rows <- read.csv("rows.csv")
covariates <- grep("^(number|level)", names(rows), value = TRUE)
for (name in c("site", grep("^level", covariates, value = TRUE))) rows[[name]] <- factor(rows[[name]])

if (arguments[2] == "pooled") {
  outcome <- if ("start" %in% names(rows)) "Surv(start, stop, event)" else "Surv(stop, event)"
  fit <- coxph(reformulate(covariates, outcome), rows)
  estimates <- data.frame(coef = coef(fit), se = sqrt(diag(vcov(fit))))
} else {
  rows$hazard <- mice::nelsonaalen(rows, stop, event)
  predictors <- mice::make.predictorMatrix(rows)
  predictors[, c("stop", "site")] <- 0
  tables <- mice::mice(rows, m = 50, predictorMatrix = predictors, printFlag = FALSE, seed = 1)
  model <- reformulate(c(covariates, "strata(site)"), "Surv(stop, event)")
  pooled <- summary(mice::pool(lapply(mice::complete(tables, "all"), function(table) coxph(model, table))))
  estimates <- data.frame(coef = pooled$estimate, se = pooled$std.error)
}
write.csv(estimates, "estimates.csv", row.names = FALSE)
