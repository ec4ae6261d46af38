package v1

import (
	"errors"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Backup sends snapshots of a VM to a repository on a schedule. They outlive the VM.
type Backup struct {
	// Schedule is five cron fields in UTC, such as "30 2 * * *", or @hourly, @daily, @weekly or "@every 6h".
	Schedule string `json:"schedule"`
	// Keep is how many of the newest completed backups are kept. Default: 7.
	Keep int32 `json:"keep,omitempty"`
	// Repository is in a cluster the Secret that describes the repository (default: bellows-repository). On one host
	// it is a directory or s3://BUCKET/PREFIX (default: $BELLOWS_REPOSITORY).
	Repository string `json:"repository,omitempty"`
	// Memory includes the guest's memory. Without it a backup is smaller, and restores on any CPU.
	Memory bool `json:"memory,omitempty"`
}

// BackupStatus is the outcome of a VM's scheduled backups.
type BackupStatus struct {
	// LastScheduleTime is when the latest backup was begun or skipped, or else when the schedule was set.
	LastScheduleTime *metav1.Time `json:"lastScheduleTime,omitempty"`
	// LastSuccess is the newest backup that completed.
	LastSuccess *BackupResult `json:"lastSuccess,omitempty"`
	// LastFailure is the newest backup that failed.
	LastFailure *BackupResult `json:"lastFailure,omitempty"`
}

// BackupResult is how one backup ended.
type BackupResult struct {
	// Name is the backup's. In a cluster it names a VirtualMachineSnapshot.
	Name string `json:"name"`
	// Time is the instant that the backup shows or, if it failed, when it was begun.
	Time metav1.Time `json:"time"`
	// Message says why it failed.
	Message string `json:"message,omitempty"`
}

// The default and the maximum of Backup.Keep.
const (
	DefaultBackupsKept = 7
	maxBackupsKept     = 1000
)

// Next returns when a backup is due, if the last one was begun at that time. A result in the past means one backup now,
// however many were missed. It is zero for a schedule that is not valid.
func (b *Backup) Next(last time.Time) time.Time {
	schedule, err := parseSchedule(b.Schedule)
	if err != nil {
		return time.Time{}
	}
	return schedule.Next(last.UTC())
}

func parseSchedule(text string) (cron.Schedule, error) {
	// The library would take a zone from the host's database, which the controller's image lacks.
	if strings.Contains(text, "TZ=") {
		return nil, errors.New("a schedule is in UTC, and cannot name a time zone")
	}
	// The library would round these up to a second.
	if every, found := strings.CutPrefix(text, "@every "); found {
		if interval, err := time.ParseDuration(every); err == nil && interval < time.Second {
			return nil, errors.New("the interval is less than 1s")
		}
	}
	schedule, err := cron.ParseStandard(text)
	if err == nil && schedule.Next(time.Unix(0, 0).UTC()).IsZero() {
		return nil, errors.New("there is no such date")
	}
	return schedule, err
}

func (b *Backup) validate(p *field.Path) field.ErrorList {
	if b == nil {
		return nil
	}
	errs := between(p.Child("keep"), b.Keep, 1, maxBackupsKept)
	if _, err := parseSchedule(b.Schedule); err != nil {
		errs = append(errs, field.Invalid(p.Child("schedule"), b.Schedule,
			err.Error()+`; use cron's five fields, as in "30 2 * * *", or @daily, or "@every 6h"`))
	}
	return errs
}
