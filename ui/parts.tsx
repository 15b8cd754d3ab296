import * as React from 'react';

import type { CellActions } from './actions';
import { STATES, total, unfinished, type HolderGroup } from './records';
import type { CellRef, Counts, Problem } from './wire';
import { cellName, countsInWords } from './wording';

type ButtonProps = React.ButtonHTMLAttributes<HTMLButtonElement>;

export function SmallButton({ className = '', ...props }: ButtonProps): React.JSX.Element {
  return <button type="button" className={`raylab-SmallButton ${className}`} {...props} />;
}

export function LinkButton({ className = '', ...props }: ButtonProps): React.JSX.Element {
  return <button type="button" className={`raylab-Link ${className}`} {...props} />;
}

export function Bar({ counts, label }: { counts: Counts; label: string }): React.JSX.Element {
  return (
    <div
      className="raylab-Bar"
      role="progressbar"
      aria-label={label}
      aria-valuemin={0}
      aria-valuemax={total(counts)}
      aria-valuenow={total(counts) - unfinished(counts)}
      aria-valuetext={countsInWords(counts)}
      title={countsInWords(counts)}
    >
      {STATES.map(state => (
        <span
          key={state}
          className={`raylab-Fill raylab-mod-${state}`}
          style={{ flexGrow: counts[state], minWidth: counts[state] ? 2 : 0 }}
        />
      ))}
    </div>
  );
}

/** Cancels tasks. If some keep running, the button then offers to end their processes. */
export function CancelButton(props: {
  target: string;
  isRunning: boolean;
  onCancel: (force: boolean) => void;
}): React.JSX.Element {
  const [wasClicked, setWasClicked] = React.useState(false);
  const force = wasClicked && props.isRunning;
  return (
    <SmallButton
      className={force ? 'raylab-mod-warn' : ''}
      aria-label={`${force ? 'Force stop' : 'Cancel'} ${props.target}`}
      title={
        force
          ? 'End the worker processes, and ask before ending an actor'
          : 'Drop what waits, and interrupt what runs'
      }
      onClick={event => {
        // Ignore the second click of a double click, which would otherwise force the stop.
        if (event.detail < 2) {
          props.onCancel(force);
          setWasClicked(true);
        }
      }}
    >
      {force ? 'Force stop' : 'Cancel'}
    </SmallButton>
  );
}

export function CellLink(props: { cell: CellRef; actions: CellActions }): React.JSX.Element {
  return (
    <LinkButton title="Go to the cell" onClick={() => props.actions.reveal(props.cell)}>
      {cellName(props.cell)}
    </LinkButton>
  );
}

export function ReleaseButton(props: {
  holders: HolderGroup;
  actions: CellActions;
  showsName?: boolean;
}): React.JSX.Element | null {
  const { holders, actions, showsName } = props;
  const [holder] = holders;
  if (!holder.releasable) {
    return null;
  }
  const verb = holders.length > 1 ? 'Release all' : 'Release';
  return (
    <SmallButton aria-label={`${verb} ${holder.name}`} onClick={() => actions.release(holders)}>
      {showsName ? `${verb} ${holder.name}` : verb}
    </SmallButton>
  );
}

export function ProblemView({ problem }: { problem: Problem }): React.JSX.Element {
  return (
    <div className="raylab-Callout raylab-mod-error" role="alert">
      <p>{problem.message}</p>
      {problem.hint && <p className="raylab-Quiet">{problem.hint}</p>}
      {problem.log && (
        <details>
          <summary>The end of Ray&apos;s log</summary>
          <pre className="raylab-Pre" tabIndex={0}>
            {problem.log}
          </pre>
        </details>
      )}
    </div>
  );
}

export function SimulatedBadge(): React.JSX.Element {
  return (
    <span className="raylab-Badge" title="Ray schedules these GPUs, but CUDA can't use them.">
      simulated
    </span>
  );
}
