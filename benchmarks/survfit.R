# R's curves, predictions and proportional hazards test, for the files that against_r.py leaves in a folder.
library(survival)
setwd(commandArgs(TRUE)[1])
rows <- read.csv("rows.csv")
y <- if ("start" %in% names(rows)) Surv(rows$start, rows$stop, rows$event) else Surv(rows$stop, rows$event)

points <- read.csv("points.csv")
for (own in split(seq_len(nrow(points)), paste(points$covariate, points$level))) {
  column <- points$covariate[own[1]]
  members <- if (column == "all") TRUE else which(rows[[column]] == points$level[own[1]])
  fit <- survfit(y[members] ~ 1, conf.type = "log-log")
  at <- findInterval(points$time[own] * (1 + 1e-9), fit$time) + 1
  values <- rbind(c(1, 1, 1, 0), cbind(fit$surv, fit$lower, fit$upper, fit$std.err * fit$surv))
  points[own, c("r_survival", "r_lower", "r_upper", "r_se")] <- values[at, ]
}
write.csv(points, "points.csv", row.names = FALSE)

rows$log_risk <- rows$log_risk - mean(rows$log_risk)
baseline <- survfit(coxph(y ~ offset(log_risk), rows), data.frame(log_risk = 0), se.fit = FALSE)
hazard <- c(0, baseline$cumhaz)[findInterval(scan("times.txt", quiet = TRUE), baseline$time) + 1]
write(hazard, "hazard.txt", ncolumns = 1)

design <- as.matrix(rows[startsWith(names(rows), "term")])
site <- rows$site
test <- try(cox.zph(coxph(y ~ design + strata(site)))$table["GLOBAL", "chisq"], silent = TRUE)
write(if (is.numeric(test)) test else NaN, "test.txt")
