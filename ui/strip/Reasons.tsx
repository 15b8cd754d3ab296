import * as React from 'react';

import {
  CellLink,
  DeleteButton,
  LinkButton,
  Message,
  ReleaseButton,
  useLimit
} from '../common/parts';
import type { Run } from '../common/run';
import { groupHolders, mainWorkload, needsUser, originKey } from '../records/facts';
import type { CellRef, Waiting } from '../records/wire';
import { cellTitle } from '../records/wording';

const MAX_REASONS = 4;

/** Says why a run's work waits, and offers the buttons that let it go on. */
export function Reasons({ run }: { run: Run }): React.JSX.Element {
  const { waiting, counts } = run.cell;
  const [shown, more] = useLimit(
    waiting.filter(({ reason }) => reason !== 'starting' || !counts.running),
    MAX_REASONS
  );
  return (
    <>
      {shown.map((reason, index) => (
        <Reason key={index} waiting={reason} run={run} />
      ))}
      {more}
    </>
  );
}

function Reason({ waiting, run }: { waiting: Waiting; run: Run }): React.JSX.Element {
  const { cell, actions } = run;
  const isWarning = needsUser(waiting);
  const otherCells = new Map<string, CellRef>();
  for (const holder of waiting.holders) {
    if (holder.cell?.kernel_id && originKey(holder.cell) !== originKey(cell)) {
      otherCells.set(originKey(holder.cell), holder.cell);
    }
  }
  const isOnlyWork = mainWorkload(cell) && cell.workloads.length === 1 && !cell.held.length;
  const needsName = !isOnlyWork && waiting.name !== cellTitle(cell);
  const holderGroups = groupHolders(waiting.holders);
  const applications = new Set(
    waiting.holders.filter(({ deletable }) => deletable).map(({ label }) => label)
  );
  return (
    <p
      className={`raylab-Reason ${isWarning ? 'raylab-Callout raylab-mod-warn' : ''}`}
      data-reason={waiting.reason}
      role={isWarning ? 'alert' : undefined}
    >
      <span>
        {needsName && `${waiting.name}: `}
        <Message text={waiting.message} />
      </span>
      {waiting.can_add_node && (
        <LinkButton onClick={() => actions.addNode(cell.cluster_id)}>Add a node</LinkButton>
      )}
      {[...otherCells].map(([key, otherCell]) => (
        <CellLink key={key} cell={otherCell} actions={actions} />
      ))}
      {holderGroups.map(([first]) => (
        <ReleaseButton
          key={first.id}
          clusterId={cell.cluster_id}
          holders={[first]}
          actions={actions}
          showsName={holderGroups.length > 1}
        />
      ))}
      {[...applications].map(name => (
        <DeleteButton
          key={name}
          clusterId={cell.cluster_id}
          application={name}
          actions={actions}
          showsName
        />
      ))}
    </p>
  );
}
