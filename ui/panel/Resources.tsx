import * as React from 'react';

import type { CellActions } from '../common/actions';
import { CellLink, LinkButton, Phrases, Toggle } from '../common/parts';
import { isManaged } from '../records/facts';
import { joinWithDots, number, size } from '../records/format';
import type { GpuProcess, GpuReading, GpuUsage, Holder, NodeUsage } from '../records/wire';
import { fileName, gpuName, gpuReservation, holderName } from '../records/wording';
import { groupNodes, type Amounts, type NodeGroup } from './node-groups';

const LABELS: Record<string, string | undefined> = {
  GPU: 'GPU',
  CPU: 'CPU',
  memory: 'Memory',
  object_store_memory: 'Objects'
};
const HISTORY_LENGTH = 30;
const MAX_LISTED_NODES = 8;
const NODES_PER_PAGE = 16;

interface Props {
  nodes: readonly NodeUsage[];
  actions: CellActions;
}

/** Lists the nodes. With many, those of one kind are summed up, and listed on request. */
export function Resources({ nodes, actions }: Props): React.ReactNode {
  if (nodes.length <= MAX_LISTED_NODES) {
    return <Nodes nodes={nodes} actions={actions} hasNames={nodes.length > 1} />;
  }
  return groupNodes(nodes).map(group => <Group key={group.key} group={group} actions={actions} />);
}

function Group({ group, actions }: { group: NodeGroup; actions: CellActions }): React.JSX.Element {
  const [isOpen, setIsOpen] = React.useState(false);
  const [count, setCount] = React.useState(NODES_PER_PAGE);
  const { nodes, title } = group;
  if (nodes.length === 1) {
    return <Nodes nodes={nodes} actions={actions} hasNames />;
  }
  return (
    <section className="raylab-Node raylab-NodeGroup" aria-label={title}>
      <h4>
        <Toggle isOpen={isOpen} onClick={() => setIsOpen(!isOpen)}>
          {title}
        </Toggle>
      </h4>
      <Meters of={group} />
      {isOpen && <Nodes nodes={nodes.slice(0, count)} actions={actions} hasNames />}
      {isOpen && count < nodes.length && (
        <LinkButton onClick={() => setCount(count + NODES_PER_PAGE)}>
          and {number(nodes.length - count)} more nodes
        </LinkButton>
      )}
    </section>
  );
}

function Nodes({ nodes, actions, hasNames }: Props & { hasNames: boolean }): React.ReactNode {
  return nodes.map(node => {
    return (
      <section key={node.id} className="raylab-Node" aria-label={node.name}>
        {hasNames && <h4>{node.name}</h4>}
        <Meters of={node} />
        {node.units.map(({ resource, id, holders }) => (
          <div key={`${resource} ${id}`} className="raylab-Gpu">
            <strong>
              {resource} {id}
            </strong>
            {holders.map(holder => (
              <p key={holder.id} className="raylab-Gpu-user">
                <HolderLine holder={holder} actions={actions} />
              </p>
            ))}
          </div>
        ))}
        {node.gpus.map(gpu => (
          <Gpu key={gpu.id} gpu={gpu} actions={actions} />
        ))}
      </section>
    );
  });
}

function Meters({ of }: { of: Amounts }): React.JSX.Element {
  const names = new Set([...Object.keys(LABELS), ...Object.keys(of.total)]);
  return (
    <>
      <div className="raylab-Meters">
        {[...names].map(name => (
          <Meter key={name} name={name} node={of} />
        ))}
      </div>
      <p className="raylab-Quiet">
        <Phrases
          text={joinWithDots([
            of.memory_used && `${size(of.memory_used)} of RAM in use`,
            of.spilled &&
              `${size(of.spilled)} spilled to disk${of.spilled_is_total ? ' so far' : ''}`
          ])}
        />
      </p>
    </>
  );
}

function Meter({ name, node }: { name: string; node: Amounts }): React.JSX.Element | null {
  const [reserved, total] = [node.reserved[name] ?? 0, node.total[name]];
  if (typeof total !== 'number') {
    return null;
  }
  const label = Object.hasOwn(LABELS, name) ? LABELS[name] : name;
  const format = name === 'memory' || name === 'object_store_memory' ? size : number;
  const text = `${reserved ? format(reserved) : 0} / ${format(total)}`;
  return (
    <>
      <span className="raylab-Clipped">{label}</span>
      <div
        className="raylab-Bar"
        role="meter"
        aria-label={`${label} reserved`}
        aria-valuemin={0}
        aria-valuemax={total}
        aria-valuenow={reserved}
        aria-valuetext={text}
      >
        <span className="raylab-Fill raylab-mod-reserved" style={{ flexGrow: reserved / total }} />
      </div>
      <span title="Reserved / total">{text}</span>
    </>
  );
}

function Gpu({ gpu, actions }: { gpu: GpuUsage; actions: CellActions }): React.JSX.Element {
  const { reading, reserved, memory } = gpu;
  const holdersWithProcess = new Set(reading?.processes.map(({ holder }) => holder?.id));
  return (
    <div className="raylab-Gpu" role="group" aria-label={`GPU ${gpu.label}`}>
      <p className="raylab-Row">
        <strong title={gpu.id}>{gpuName(gpu)}</strong>
        <span className="raylab-Clipped raylab-Quiet">
          {joinWithDots([gpu.model, memory && size(memory)])}
        </span>
        <span className={reserved ? undefined : 'raylab-Quiet'}>{gpuReservation(reserved)}</span>
      </p>
      {reading && <Reading reading={reading} memory={memory} />}
      {gpu.holders
        .filter(holder => !holdersWithProcess.has(holder.id))
        .map(holder => (
          <p key={holder.id} className="raylab-Gpu-user">
            <HolderLine holder={holder} actions={actions} />
          </p>
        ))}
      {reading?.processes.map(process => (
        <Process key={process.pid} process={process} actions={actions} />
      ))}
    </div>
  );
}

function Reading({ reading, memory }: { reading: GpuReading; memory: number | null }) {
  const formatIfKnown = (value: number | null, format: (value: number) => string) =>
    value === null ? 'n/a' : format(value);
  return (
    <div className="raylab-Meters raylab-Gpu-user">
      <span>Load</span>
      <Sparkline values={reading.utilization_history} max={100} />
      <span>{formatIfKnown(reading.utilization, percent => `${percent} %`)}</span>
      <span>Memory</span>
      <Sparkline values={reading.memory_history} max={memory ?? Infinity} />
      <span>{formatIfKnown(reading.memory_used, size)}</span>
      <span className="raylab-Meters-wide raylab-Quiet">
        Temperature {formatIfKnown(reading.temperature, degrees => `${degrees}\u00a0°C`)} · power{' '}
        {formatIfKnown(reading.power, watts => `${Math.round(watts)}\u00a0W`)}
      </span>
    </div>
  );
}

function Sparkline({ values, max }: { values: number[]; max: number }): React.JSX.Element {
  const first = HISTORY_LENGTH - values.length;
  return (
    <svg
      className="raylab-Sparkline"
      viewBox={`0 0 ${HISTORY_LENGTH} 1`}
      preserveAspectRatio="none"
      aria-hidden="true"
    >
      {values.map((value, index) => (
        <rect key={index} x={first + index} y={1 - value / max} width={1} height={value / max} />
      ))}
    </svg>
  );
}

function Process({ process, actions }: { process: GpuProcess; actions: CellActions }) {
  const { holder, pid, name, memory, is_ray } = process;
  return (
    <p className="raylab-Gpu-user" title={name}>
      {holder ? <HolderLine holder={holder} actions={actions} /> : fileName(name)}{' '}
      {!is_ray && (
        <span className="raylab-Badge">{is_ray === null ? 'owner unknown' : "not Ray's"}</span>
      )}{' '}
      <span className="raylab-Quiet raylab-NoWrap">
        pid {pid} · {memory === null ? 'n/a' : size(memory)}
      </span>
    </p>
  );
}

function HolderLine({
  holder,
  actions
}: {
  holder: Holder;
  actions: CellActions;
}): React.JSX.Element {
  return (
    <>
      {holderName(holder)}
      {holder.cell && (
        <>
          {' '}
          · <CellLink cell={holder.cell} actions={actions} />
        </>
      )}
      {!holder.cell && !isManaged(holder) && ' · another job'}
    </>
  );
}
