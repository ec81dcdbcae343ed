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
write.csv(do.call(rbind, rows), "plans.csv", row.names = FALSE, quote = FALSE)
