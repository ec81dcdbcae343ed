# Writes plan-patients.csv and plan-intervals.csv, which are generated here, and R's results for them in plans.csv.
# Run from this folder: Rscript plans.R
library(survival)
library(splines)
set.seed(2)
n <- 900
d <- data.frame(
  id = seq_len(n),
  site = sample(c("a", "b", "c"), n, TRUE, c(0.45, 0.35, 0.2)),
  age = round(pmin(pmax(rnorm(n, 62, 12), 20), 99)),
  sex = sample(c("F", "M"), n, TRUE),
  stage = sample(c("I", "II", "III"), n, TRUE),
  crp = round(rlnorm(n, 1.5, 0.7), 1)
)
d$arm <- ifelse(runif(n) < plogis(0.04 * (d$age - 62) + 0.6 * (d$stage == "III") - 0.3), "B", "A")
risk <- with(d, 0.0015 * (age - 55)^2 + 0.3 * log(crp) + 0.5 * (stage == "III") - (arm == "B") * (0.3 + 0.4 * (sex == "M")))
event <- 70 * rweibull(n, ifelse(d$arm == "B", 1.3, 1)) / exp(risk + 0.3 * (d$site == "b"))
other <- 90 * rexp(n) / exp(0.03 * (d$age - 62))
leaves <- runif(n, 6, ifelse(d$site == "c", 70, 110))
d$time <- pmin(ceiling(pmin(event, other, leaves)), 60)
d$cause <- ifelse(pmin(event, other) > pmin(leaves, 60), 0, ifelse(event < other, 1, 2))
write.csv(d, "plan-patients.csv", row.names = FALSE, quote = FALSE)

# Recurrent events with a frailty, a dose that changes, and gaps between some intervals.
v <- do.call(rbind, lapply(1:240, function(id) {
  stop <- cumsum(ceiling(rexp(6, 1 / 8)))
  start <- pmin(c(0, head(stop, -1)) + rbinom(6, 1, 0.1), stop - 1)
  dose <- round(runif(6, 0, 10))
  chance <- plogis(-1 + rnorm(1) + 0.1 * dose - 0.6 * (d$arm[id] == "B"))
  head(data.frame(d[id, c("id", "site", "arm")], dose, start, stop, status = rbinom(6, 1, chance), row.names = NULL), sample(6, 1))
}))
write.csv(v, "plan-intervals.csv", row.names = FALSE, quote = FALSE)

rows <- list()
keep <- function(case, what, values) {
  rows[[length(rows) + 1]] <<- data.frame(case, what, value = paste(sprintf("%.12g", values), collapse = " "))
}
exact <- coxph.control(eps = 1e-11, toler.chol = 1e-13, iter.max = 50)
keep_fit <- function(case, fit) {
  keep(case, "coef", coef(fit))
  keep(case, "covariance", vcov(fit))
}
wald <- function(fit, weights) {
  estimate <- weights %*% coef(fit)
  drop(t(estimate) %*% solve(weights %*% vcov(fit) %*% t(weights), estimate))
}
joint <- function(fit, pattern) wald(fit, diag(length(coef(fit)))[grep(pattern, names(coef(fit))), , drop = FALSE])
d$died <- d$cause > 0

spline <- function(x) ns(x, knots = c(55, 70), Boundary.knots = c(40, 85))
fit <- coxph(Surv(time, died) ~ arm * spline(age) + log(crp) + stage + arm:sex + strata(site), d, control = exact)
keep_fit("splines", fit)
keep("splines", "joint", sapply(c("^spline", "^stage", "^armB:spline", "sex"), joint, fit = fit))
keep("splines", "all of age", joint(fit, "spline"))
keep("splines", "zph", cox.zph(fit)$table[, "chisq"])
# The same model, in a basis that has the straight line as a column of its own.
d$bent <- spline(d$age)[, 1:2]
fit <- coxph(Surv(time, died) ~ arm * (age + bent) + log(crp) + stage + arm:sex + strata(site), d, control = exact)
keep("splines", "non-linearity", joint(fit, "bent"))

d$band <- cut(d$age, c(-Inf, 50, 65, Inf))
d$late <- d$stage != "I"
keep_fit("cuts", coxph(Surv(time, died) ~ band + late + sqrt(crp) + I(crp^2) + late:I(age / 10) + strata(site), d, control = exact))
women <- subset(d, age >= 60 & sex == "F")
keep_fit("subset", coxph(Surv(pmin(time, 24), died & time <= 24) ~ arm + stage + strata(site), women, control = exact))

split <- survSplit(Surv(time, died) ~ ., d[c("id", "time", "died", "arm", "age", "site")], cut = c(6, 24), episode = "period")
split$by_period <- (split$arm == "B") * outer(split$period, 1:3, "==")
fit <- coxph(Surv(tstart, time, died) ~ by_period + age + strata(site), split, control = exact)
keep_fit("split", fit)
keep("split", "equal", wald(fit, rbind(c(1, -1, 0, 0), c(0, 1, -1, 0))))
fit <- coxph(Surv(tstart, time, died) ~ by_period + age, split, control = exact)
path <- data.frame(tstart = c(0, 6, 24), time = c(6, 24, 60), died = FALSE, age = 70, id = 1)
path$by_period <- diag(3)
curve <- summary(survfit(fit, path, id = id), times = c(12, 36))
keep("split", "survival", curve$surv)
# survfit's own error for a path of covariates is up to twice the bootstrap's.
again <- replicate(400, {
  drawn <- survSplit(Surv(time, died) ~ ., d[sample(n, replace = TRUE), c("time", "died", "arm", "age")], cut = c(6, 24), episode = "period")
  drawn$by_period <- (drawn$arm == "B") * outer(drawn$period, 1:3, "==")
  summary(survfit(coxph(Surv(tstart, time, died) ~ by_period + age, drawn), path, id = id), times = c(12, 36))$surv
})
keep("split", "survival se", apply(again, 1, sd))

keep_fit("cluster", coxph(Surv(start, stop, status) ~ arm + dose + strata(site), v, cluster = id, control = exact))
fit <- coxph(Surv(time, died) ~ arm + age + stage + site, d, control = exact, robust = TRUE)
keep_fit("unstratified", fit)
keep("unstratified", "model se", sqrt(diag(fit$naive.var)))

new <- data.frame(arm = c("A", "B"), age = c(50, 80))
curve <- summary(survfit(coxph(Surv(time, died) ~ arm + age, d), new, conf.type = "log-log"), times = c(12, 36))
for (what in c("surv", "lower", "upper")) keep("prediction", what, curve[[what]])

d$state <- factor(d$cause)
for (cause in 1:2) {
  is_cause <- d$cause == cause
  keep_fit(paste("cause", cause), coxph(Surv(time, is_cause) ~ arm + age + strata(site), d, control = exact))
  weighted <- finegray(Surv(time, state) ~ arm + age + sex + id + site + strata(site), d, etype = as.character(cause))
  model <- Surv(fgstart, fgstop, fgstatus) ~ arm + age + strata(site)
  keep_fit(paste("finegray", cause), coxph(model, weighted, weights = fgwt, cluster = id, control = exact))
  if (cause == 1) {
    model <- Surv(fgstart, fgstop, fgstatus) ~ arm + strata(site)
    keep("gray", "score", coxph(model, weighted, weights = fgwt, cluster = id, ties = "breslow")$rscore)
  }
}
keep("gray", "cmprsk", cmprsk::cuminc(d$time, d$cause, d$arm, d$site)$Tests[1, "stat"])
fit <- coxph(Surv(fgstart, fgstop, fgstatus) ~ arm + age, finegray(Surv(time, state) ~ ., d[c("time", "state", "arm", "age", "id")]), weights = fgwt, cluster = id)
keep_fit("finegray unstratified", fit)
curve <- summary(survfit(fit, new), times = c(12, 36))
keep("finegray 1", "incidence", 1 - curve$surv)
keep("finegray 1", "incidence se", curve$std.err)
hazards <- lapply(1:2, function(k) summary(survfit(coxph(Surv(time, cause == k) ~ arm + age, d), new), times = 0:36)$cumhaz)
free <- exp(-hazards[[1]] - hazards[[2]])
keep("cause 1", "incidence", apply(-diff(free) * diff(hazards[[1]]) / diff(hazards[[1]] + hazards[[2]]), 2, cumsum)[c(12, 36), ])
keep("cause 1", "survival", free[c(13, 37), ])
for (level in c("All patients", "A", "B")) {
  curve <- summary(survfit(Surv(time, state) ~ 1, d[d$arm == level | level == "All patients", ]), times = 0:60)
  keep(level, "incidence", curve$pstate[, 2])
  keep(level, "incidence se", curve$std.err[, 2])
}

d$treated <- d$arm == "B"
chance <- fitted(glm(treated ~ spline(age) + stage + log(crp), binomial, d, control = list(epsilon = 1e-13)))
tilts <- list(ate = 1, att = chance, overlap = chance * (1 - chance))
for (estimand in names(tilts)) {
  d$w <- tilts[[estimand]] / ifelse(d$treated, chance, 1 - chance)
  keep_fit(estimand, coxph(Surv(time, died) ~ arm + strata(site), d, weights = w, robust = TRUE, control = exact))
  means <- sapply(split(d, d$arm), function(arm) c(mean(arm$age), weighted.mean(arm$age, arm$w), var(arm$age)))
  keep(estimand, "smd of age", (means[1:2, 2] - means[1:2, 1]) / sqrt(mean(means[3, ])))
  for (arm in c("A", "B")) {
    curve <- survfit(Surv(time, died) ~ 1, d[d$arm == arm, ], weights = w, robust = TRUE, influence = TRUE)
    at <- summary(curve, times = 0:60)
    keep(paste(estimand, arm), "survival", at$surv)
    keep(paste(estimand, arm), "se", at$std.err)
    keep(paste(estimand, arm), "rmst", sum(at$surv[1:36]))
    keep(paste(estimand, arm), "median", quantile(curve, 0.5)$quantile)
    keep(paste(estimand, arm), "incidence", summary(survfit(Surv(time, state) ~ 1, d[d$arm == arm, ], weights = w), times = 36)$pstate[2])
  }
}
at_site <- fitted(glm(treated ~ spline(age) + stage + log(crp) + site, binomial, d, control = list(epsilon = 1e-13)))
d$w <- 1 / ifelse(d$treated, at_site, 1 - at_site)
keep_fit("ate by site", coxph(Surv(time, died) ~ arm + strata(site), d, weights = w, robust = TRUE, control = exact))
d$w <- 1 / ifelse(d$treated, chance, 1 - chance)
yearly <- survfit(Surv(12 * ceiling(time / 12), died) ~ arm, d, weights = w, robust = TRUE)
keep("ate yearly", "risk", 1 - summary(yearly, times = 36)$surv)
keep("ate yearly", "se", summary(yearly, times = 36)$std.err)
keep("ate yearly", "median", quantile(yearly, 0.5)$quantile)
keep_fit("ate unstratified", coxph(Surv(time, died) ~ arm, d, weights = w, robust = TRUE))
own <- t(sapply(split(d, d$site), function(site) {
  fit <- coxph(Surv(time, died) ~ arm, site, weights = w, robust = TRUE, control = exact)
  c(coef(fit), sqrt(vcov(fit)))
}))
keep("by site", "estimates", t(own))
# The risk at 36 months and the restricted mean in each arm, by weights that are held fixed, and by standardising.
summaries <- function(curves) c(1 - curves[37, ], colSums(curves[1:36, ]))
weighted <- function(rows) {
  summaries(matrix(summary(survfit(Surv(time, died) ~ arm, rows, weights = w), times = 0:36, extend = TRUE)$surv, ncol = 2))
}
standardised <- function(rows) {
  fit <- coxph(Surv(time, died) ~ arm + age + stage, rows)
  baseline <- with(basehaz(fit, centered = FALSE), stepfun(time, c(0, hazard)))(0:36)
  risks <- sapply(c("A", "B"), function(level) predict(fit, transform(rows, arm = factor(level, c("A", "B"))), "risk", reference = "zero"))
  summaries(apply(risks, 2, function(risk) rowMeans(exp(-outer(baseline, risk)))))
}
for (name in c("weighted", "standardised")) {
  with_differences <- function(rows) with(list(x = get(name)(rows)), c(x, x[2] - x[1], x[4] - x[3]))
  keep(name, "summaries", with_differences(d))
  keep(name, "se", apply(replicate(600, with_differences(d[sample(n, replace = TRUE), ])), 1, sd))
}
set.seed(3)
gaps <- transform(d[1:200, c("time", "died", "treated", "age", "crp")], crp = replace(crp, 1:70, NA))
fits <- with(mice::mice(gaps, m = 6, printFlag = FALSE), coxph(Surv(time, died) ~ treated + age + crp))
keep("mice", "coef", sapply(fits$analyses, coef))
keep("mice", "covariance", sapply(fits$analyses, vcov))
keep("mice", "complete df", mice::pool(fits)$pooled$dfcom[1])
keep("mice", "pooled", unlist(summary(mice::pool(fits), conf.int = TRUE)[c("estimate", "std.error", "2.5 %", "p.value")]))
for (sites in c(2, 5, 30)) {
  se <- runif(sites, 0.05, 0.6)
  estimates <- rnorm(sites, 0.3, sqrt(se^2 + 0.04))
  fit <- metafor::rma(estimates, sei = se, control = list(threshold = 1e-12, maxiter = 1e4))
  keep(paste("rma", sites), "given", c(estimates, se))
  keep(paste("rma", sites), "pooled", c(fit$b, fit$se, fit$tau2, fit$I2 / 100, fit$QEp))
}
write.csv(do.call(rbind, rows), "plans.csv", row.names = FALSE, quote = FALSE)
