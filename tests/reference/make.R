# Writes patients.csv, which is generated here, and R's results for it in survival.csv.
# Run from this folder: Rscript make.R
library(survival)
set.seed(1)
n <- 400
d <- data.frame(
  site = sample(c("a", "b", "c", "quiet"), n, TRUE, c(0.4, 0.3, 0.25, 0.05)),
  age = round(rnorm(n, 60, 10)),
  big = round(rnorm(n, 20000, 10), 1),
  stage = sample(c("I", "II", "III"), n, TRUE),
  treated = rbinom(n, 1, 0.5)
)
d$stage[d$site == "c" & d$stage == "III"] <- "II"
risk <- with(d, 0.03 * (age - 60) + 0.02 * (big - 20000) + 0.5 * (stage == "III") + 0.4 * (site == "b"))
death <- 30 * rweibull(n, ifelse(d$treated == 1, 1.5, 0.9)) / exp(risk)
leaves <- runif(n, 5, 60)
d$time <- round(pmin(death, leaves))
d$status <- as.integer(death <= leaves & d$site != "quiet")
d$start <- floor(d$time * runif(n) * rbinom(n, 1, 0.6))
write.csv(d, "patients.csv", row.names = FALSE, quote = FALSE)

rows <- list()
keep <- function(case, what, values) {
  rows[[length(rows) + 1]] <<- data.frame(case, what, value = paste(sprintf("%.12g", values), collapse = " "))
}
exact <- coxph.control(eps = 1e-11, toler.chol = 1e-13, iter.max = 50)
cases <- list(
  plain = Surv(time, status) ~ age + big + stage + treated + strata(site),
  single = Surv(time, status) ~ big + strata(site),
  strata = Surv(time, status) ~ age + big + treated + strata(site, stage),
  entry = Surv(start, time, status) ~ age + big + stage + treated + strata(site)
)
for (name in names(cases)) for (ties in c("efron", "breslow")) {
  case <- paste(name, ties)
  used <- if (name == "entry") d[d$start < d$time, ] else d
  fit <- coxph(cases[[name]], used, ties = ties, control = exact)
  robust <- coxph(cases[[name]], used, ties = ties, control = exact, robust = TRUE, id = seq_len(nrow(used)))
  keep(case, "coef", coef(fit))
  keep(case, "se", sqrt(diag(fit$var)))
  keep(case, "robust_se", sqrt(diag(robust$var)))
  keep(case, "loglik", fit$loglik)
  keep(case, "wald", c(fit$wald.test, robust$wald.test))
  keep(case, "p", summary(fit)$coefficients[, "Pr(>|z|)"])
  keep(case, "zph", cox.zph(fit)$table[, "chisq"])
  keep(case, "concordance", c(fit$concordance["concordance"], fit$concordance["std"]))
}
for (group in c("stage", "treated")) {
  keep("logrank", group, survdiff(reformulate(c(group, "strata(site)"), "Surv(time, status)"), d)$chisq)
}
# fedsurv's ridge is per patient, on covariates whose variance divides by n.
scaled <- scale(d[c("age", "big")]) * sqrt(n / (n - 1))
penalised <- coxph(Surv(time, status) ~ ridge(scaled, theta = 0.1 * n, scale = FALSE) + strata(site), d, control = exact)
keep("ridge", "coef", coef(penalised) / attr(scaled, "scaled:scale") * sqrt(n / (n - 1)))
visits <- transform(d, time = pmax(ceiling(time / 12), 1) * 12)
for (ties in c("efron", "breslow")) {
  fit <- coxph(Surv(time, status) ~ age + big + stage + treated, visits, ties = ties, control = exact)
  keep("survival", ties, summary(survfit(fit, visits[1, ]), times = c(12, 24, 36))$surv)
}
outlier <- transform(d, crp = replace(age, 1, 4000))
outlier[1, c("start", "time", "status")] <- c(7, 8, 1)
outlier <- outlier[outlier$start < outlier$time, ]
keep("outlier", "coef", coef(coxph(Surv(start, time, status) ~ crp + strata(site), outlier, control = exact)))
number <- seq_len(n)
rows_of <- transform(d, w = (number %% 7 + 1) / 3, id = number %% 150, cause = status * (1 + (number %% 5 == 0)))
rows_of <- rows_of[rows_of$start < rows_of$time, ]
for (ties in c("efron", "breslow")) {
  case <- paste("weighted", ties)
  model <- Surv(start, time, cause == 1) ~ age + treated + strata(site)
  fit <- coxph(model, rows_of, weights = w, cluster = id, ties = ties, control = exact)
  keep(case, "coef", coef(fit))
  keep(case, "se", sqrt(diag(fit$naive.var)))
  keep(case, "robust_se", sqrt(diag(fit$var)))
  keep(case, "loglik", fit$loglik)
  keep(case, "zph", cox.zph(fit, transform = "identity")$table[, "chisq"])
}
write.csv(do.call(rbind, rows), "survival.csv", row.names = FALSE, quote = FALSE)
